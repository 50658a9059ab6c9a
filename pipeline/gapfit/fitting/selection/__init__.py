"""The fits that choose among a formula's terms or shrink them: `stepwise`, `lasso`, `ridge` and `elastic_net`."""
