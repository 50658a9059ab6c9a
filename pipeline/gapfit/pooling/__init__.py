"""Combining fits across imputations: Rubin's rules and the joint tests."""
