# The CPU seconds that one peer takes to impute a two-level table. two_level.py runs this.
given <- commandArgs(trailingOnly = TRUE)
suppressMessages({
  library(mice)
  library(pan)
  library(jomo)
})
table <- read.csv(given[2])
m <- as.integer(given[3])

# Ten sweeps, with the cluster means as predictors.
with_pan <- function() {
  predictors <- 3 * make.predictorMatrix(table)
  predictors[, "g"] <- -2
  diag(predictors) <- 0
  methods <- ifelse(vapply(table, anyNA, TRUE), "2l.pan", "")
  mice(table, m, method = methods, predictorMatrix = predictors, maxit = 10, printFlag = FALSE)
}
with_jomo <- function(burn_in, between) {
  jomo(table[names(table) != "g"], clus = table["g"], nburn = burn_in, nbetween = between, nimp = m, output = 0)
}

set.seed(1)
# jomo's defaults are 1,000 and 1,000.
taken <- system.time(switch(given[1], pan = with_pan(), jomo = with_jomo(500, 100), hurried = with_jomo(30, 10)))
cat("\n", taken[["user.self"]] + taken[["sys.self"]], "\n")
