# One peer's completed tables for one problem, stacked in a file. peers.py runs this.
given <- as.list(commandArgs(trailingOnly = TRUE))
names(given) <- c("peer", "holed", "completed", "m", "seed", "seconds", "family", "terms")
suppressMessages({
  library(survival)
  library(given$peer, character.only = TRUE)
})
table <- read.csv(given$holed, na.strings = "", stringsAsFactors = TRUE)
m <- as.integer(given$m)
survival <- !is.null(table$event)
incomplete <- vapply(table, anyNA, TRUE)
binary <- incomplete & vapply(table, function(v) is.numeric(v) && all(v %in% c(0, 1, NA)), TRUE)

# Its defaults, but with the cumulative hazard in place of a survival time, as its manual advises.
with_mice <- function() {
  table[binary] <- lapply(table[binary], factor)
  if (survival) table$hazard <- nelsonaalen(table, y, event)
  predictors <- make.predictorMatrix(table)
  if (survival) predictors[, "y"] <- 0
  complete(mice(table, m, predictorMatrix = predictors, printFlag = FALSE), "all")
}

# It has no default models, so each column gets the one for its type.
with_smcfcs <- function() {
  count <- vapply(table, function(v) is.numeric(v) && all(v >= 0 & v == round(v), na.rm = TRUE), TRUE)
  methods <- ifelse(binary, "logreg", ifelse(vapply(table, is.factor, TRUE), "mlogit", ifelse(count, "poisson", "norm")))
  type <- c(gaussian = "lm", binomial = "logistic", poisson = "poisson", cox = "coxph", weibull = "weibull")
  formula <- paste(if (survival) "Surv(y, event)" else "y", "~", given$terms)
  smcfcs(table, type[[given$family]], formula, unname(ifelse(incomplete, methods, "")), m = m)$impDatasets
}

set.seed(as.integer(given$seed))
setTimeLimit(cpu = as.numeric(given$seconds))
tables <- if (given$peer == "mice") with_mice() else with_smcfcs()
setTimeLimit()
write.csv(do.call(rbind, tables), given$completed, row.names = FALSE)
