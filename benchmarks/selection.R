# Time one peer on one table: Rscript selection.R FOLDER PEER FAMILY. benchmarks/selection.py writes the folder.
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]
family <- arguments[3]
suppressMessages({library(glmnet); library(survival)})
rows <- read.csv(file.path(folder, "rows.csv"))
x <- matrix(readBin(file.path(folder, "x.bin"), "double", file.size(file.path(folder, "x.bin")) / 8), nrow(rows))
y <- if (family == "cox") Surv(rows$y, rows$event) else rows$y

lasso <- function() {
  cv.glmnet(x, y, family = family, offset = rows$offset, foldid = rows$fold)$lambda.min
}

groups <- readLines(file.path(folder, "groups.txt"))
terms <- lapply(split(seq_along(groups), factor(groups, unique(groups))), function(j) x[, j, drop = FALSE])
stepwise <- function() {
  model <- list2env(c(terms, list(y = y, log_exposure = rows$offset)))
  fixed <- if (is.null(rows$offset)) "1" else "offset(log_exposure)"
  model$start <- reformulate(fixed, "y", env = model)
  model$scope <- reformulate(c(fixed, names(terms)), env = model)
  model$price <- log(if (family == "cox") sum(rows$event) else nrow(rows))
  fit <- switch(family, gaussian = "lm(start)", cox = "coxph(start)", sprintf("glm(start, %s)", family))
  found <- eval(str2lang(sprintf("step(%s, scope, k = price, trace = 0)", fit)), model)
  paste(sort(attr(found$terms, "term.labels")), collapse = "+")
}

times <- c()
while (sum(times) < 2) times <- c(times, sum(system.time(answer <- get(arguments[2])())[1:2]))
cat(min(times), answer, "\n")
