# Fit each problem of a folder with lme4, and write its estimates, errors, log-likelihood and CPU seconds.
suppressMessages(library(lme4))
folder <- commandArgs(TRUE)[1]
jobs <- read.csv(file.path(folder, "jobs.csv"))

fit <- function(job, data) {
  if (job$family == "gaussian") return(lmer(as.formula(job$formula), data, weights = w))
  glmer(as.formula(job$formula), data, get(job$family)(job$link), weights = w, offset = log(t))
}

invisible(lmer(Reaction ~ Days + (1 | Subject), sleepstudy))  # the first call loads code
for (i in seq_len(nrow(jobs))) {
  job <- jobs[i, ]
  data <- transform(read.csv(file.path(folder, paste0(job$name, ".csv"))), g = factor(g))
  try(silent = TRUE, suppressMessages(suppressWarnings({
    start <- proc.time()
    model <- fit(job, data)
    errors <- sqrt(diag(as.matrix(vcov(model))))
    seconds <- sum((proc.time() - start)[1:2])
    spreads <- attr(VarCorr(model)$g, "stddev")
    result <- data.frame(
      estimate = c(fixef(model), spreads), std_error = c(errors, NA * spreads), loglik = c(logLik(model)), seconds = seconds,
      warned = any(grepl("converge", unlist(model@optinfo$conv$lme4$messages)))
    )
    write.csv(result, file.path(folder, paste0(job$name, "_fit.csv")), row.names = FALSE)
  })))
}
