# Fit each problem of a folder with lme4, and write its estimates, errors, log-likelihood and CPU seconds.
suppressMessages(library(lme4))
folder <- commandArgs(TRUE)[1]
jobs <- read.csv(file.path(folder, "jobs.csv"))

fit <- function(job, data, precise = FALSE) {
  tight <- if (precise) list(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-8, maxfun = 1e5)) else list()
  if (job$family == "gaussian") {
    return(lmer(as.formula(job$formula), data, weights = w, control = do.call(lmerControl, tight)))
  }
  control <- do.call(glmerControl, c(tight, if (precise) list(tolPwrss = 1e-13)))
  glmer(as.formula(job$formula), data, get(job$family)(job$link), weights = w, offset = log(t), control = control)
}

invisible(lmer(Reaction ~ Days + (1 | Subject), sleepstudy))  # the first call loads code
for (i in seq_len(nrow(jobs))) {
  job <- jobs[i, ]
  data <- transform(read.csv(file.path(folder, paste0(job$name, ".csv"))), g = factor(g))
  try(silent = TRUE, suppressMessages(suppressWarnings({
    start <- proc.time()
    model <- fit(job, data)
    vcov(model)
    seconds <- sum((proc.time() - start)[1:2])
    if (as.logical(commandArgs(TRUE)[2])) model <- fit(job, data, precise = TRUE)
    errors <- sqrt(diag(as.matrix(vcov(model))))
    spreads <- attr(VarCorr(model)$g, "stddev")
    result <- data.frame(
      estimate = c(fixef(model), spreads), std_error = c(errors, NA * spreads), loglik = c(logLik(model)), seconds = seconds,
      warned = any(grepl("converge", unlist(model@optinfo$conv$lme4$messages)))
    )
    write.csv(result, file.path(folder, paste0(job$name, "_fit.csv")), row.names = FALSE)
  })))
}
