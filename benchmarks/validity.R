# mice's pooled intervals for each repetition in a file. validity.py runs this.
suppressMessages(library(mice))
given <- commandArgs(trailingOnly = TRUE)
tables <- read.csv(given[1], na.strings = "", stringsAsFactors = TRUE)
model <- parse(text = given[3])
if (given[5] == "True") tables$z <- as.ordered(tables$z)
options(contrasts = c("contr.treatment", "contr.treatment"))

one <- function(table) {
  seed <- table$repetition[1] + 1
  table$repetition <- NULL
  if (!is.null(table$event)) table$hazard <- nelsonaalen(table, y, event)
  predictors <- make.predictorMatrix(table)
  if (!is.null(table$event)) predictors[, "y"] <- 0
  sweeps <- if (sum(colSums(is.na(table)) > 0) > 1) 5 else 1 # one incomplete column needs no more
  imputed <- mice(table, as.integer(given[4]), predictorMatrix = predictors, maxit = sweeps, seed = seed, printFlag = FALSE)
  fits <- lapply(complete(imputed, "all"), function(d) eval(model))
  pooled <- summary(pool(as.mira(fits)), conf.int = TRUE)
  data.frame(term = pooled$term, estimate = pooled$estimate, conf_low = pooled[["2.5 %"]], conf_high = pooled[["97.5 %"]])
}
write.csv(do.call(rbind, lapply(split(tables, tables$repetition), one)), given[2], row.names = FALSE)
