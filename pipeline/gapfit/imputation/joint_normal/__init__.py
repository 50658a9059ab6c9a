"""The methods that take the columns to be multivariate normal: `em`, `fiml` and `mcmc`."""
