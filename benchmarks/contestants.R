# mice or Amelia doing one piece of work on one table, timed as contestants.py times the others.
given <- commandArgs(trailingOnly = TRUE)
program <- given[1]
work <- given[3]
suppressMessages({library(mice); library(Amelia)})
table <- read.csv(given[2], na.strings = "", stringsAsFactors = TRUE)
model <- as.formula(paste(names(table)[1], "~ ."))
factors <- if (any(sapply(table, is.factor))) names(Filter(is.factor, table))

impute <- function() {
  if (program == "mice") {
    methods <- c(if (work == "regression") "norm" else "pmm", "logreg", "polyreg", "polr")
    complete(mice(table, 5, maxit = 5, defaultMethod = methods, printFlag = FALSE, nnet.MaxNWts = 1e6), "all")
  } else if (work == "em") {
    amelia(table, m = 1, noms = factors, boot.type = "none", p2s = 0)$imputations
  } else {
    amelia(table, m = 5, noms = factors, p2s = 0)$imputations
  }
}
fit <- function(d) if (given[4] == "gaussian") lm(model, d) else glm(model, given[4], d)
cpu <- function() sum(proc.time()[1:2])
say <- function(...) {
  cat(sprintf(...), "\n", sep = "")
  flush(stdout())
}

say("ready")
imputing <- whole <- c()
while (sum(whole) < 1.5 && length(whole) < 9) {
  began <- cpu()
  invisible(capture.output(completed <- suppressWarnings(impute())))
  stopifnot(is.data.frame(completed[[1]]))
  imputing <- c(imputing, cpu() - began)
  say('{"impute": %f}', min(imputing))
  fits <- lapply(completed, fit)
  if (length(fits) > 1) pool(as.mira(fits))
  whole <- c(whole, cpu() - began)
  say('{"whole": %f, "slope": %f}', min(whole), mean(sapply(fits, function(f) coef(f)[given[5]])))
}
