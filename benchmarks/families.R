# The CPU seconds of one imputation by smcfcs, for families.py.
given <- commandArgs(trailingOnly = TRUE)
suppressMessages({library(smcfcs); library(survival)})
table <- read.csv(given[1], na.strings = "", stringsAsFactors = TRUE)
table$garage <- as.numeric(table$garage) - 1
type <- c(binomial = "logistic", poisson = "poisson", cox = "coxph")[[given[2]]]
left <- c(binomial = "y ~", poisson = "y ~ offset(log(years)) +", cox = "Surv(y, lapsed) ~")[[given[2]]]
methods <- c(value = "norm", age = "norm", region = "mlogit", garage = "logreg")[names(table)]
began <- sum(proc.time()[1:2])
invisible(capture.output(smcfcs(table, type, paste(left, given[3]), unname(ifelse(is.na(methods), "", methods)), m = 1)))
cat(sum(proc.time()[1:2]) - began, "\n")
