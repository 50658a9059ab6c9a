from sample_analyses import loans, odd, odd_names  # noqa: F401
