"""The fits that learn a shape of their own and have no coefficients: `tree`, `boosted` and `neural`."""
