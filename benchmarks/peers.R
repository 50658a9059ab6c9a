# One peer's completed tables for one problem, stacked in a file. peers.py runs this.
given <- as.list(commandArgs(trailingOnly = TRUE))
names(given) <- c("peer", "holed", "completed", "m", "seed", "seconds", "family", "terms")
suppressMessages({
  library(survival)
  library(sub("2l.pan", "mice", given$peer), character.only = TRUE)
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

# Below, g is the cluster, w describes it, and the formula may have a random slope.
slope <- sub("^ *\\+ *", "", sub(".*\\(1(.*) \\| g\\).*|.*", "\\1", given$terms))

# Cluster means of the other columns are predictors, and a random slope is turned round, as Grund and others (2018) do.
with_pan <- function() {
  predictors <- make.predictorMatrix(table)
  predictors[predictors == 1] <- 3
  predictors[, intersect(c("w", "t"), names(table))] <- 1
  if (slope %in% names(table)) {
    predictors["y", slope] <- if (slope == "t") 2 else 4
    predictors[slope, "y"] <- 4
  }
  methods <- ifelse(incomplete, "2l.pan", "")
  if (!is.null(table$w)) {
    predictors["w", ] <- 1 * (names(table) != "t")
    methods["w"] <- sub("2l.pan", "2lonly.pmm", methods["w"])
  }
  predictors[, "g"] <- -2
  diag(predictors) <- 0
  complete(mice(table, m, method = methods, predictorMatrix = predictors, maxit = 10, printFlag = FALSE), "all")
}

# Every column but the time is a response, so that each has its own between-cluster part.
with_jomo <- function() {
  rows <- setdiff(names(table), c("g", "w", "t"))
  fixed <- cbind(one = rep(1, nrow(table)), table[intersect("t", names(table))])
  settings <- list(Y = table[rows], X = fixed, Z = fixed[c("one", intersect("t", slope))], clus = table["g"])
  if (anyNA(table$w)) settings$Y2 <- table["w"] else if (!is.null(table$w)) settings$X$w <- table$w
  long <- do.call(jomo, c(settings, nburn = 500, nbetween = 100, nimp = m, output = 0))
  filled <- intersect(names(table)[incomplete], names(long))
  lapply(seq_len(m), function(i) replace(table, filled, long[long$Imputation == i, filled, drop = FALSE]))
}

# Neither copies a cluster's value from the rows that have it.
if (!is.null(table$g) && !is.null(table$w)) {
  table$w <- ave(table$w, table$g, FUN = function(v) v[!is.na(v)][1])
  incomplete <- vapply(table, anyNA, TRUE)
}
set.seed(as.integer(given$seed))
setTimeLimit(cpu = as.numeric(given$seconds))
tables <- if (!any(incomplete)) rep(list(table), m) else {
  switch(given$peer, mice = with_mice(), smcfcs = with_smcfcs(), "2l.pan" = with_pan(), jomo = with_jomo())
}
setTimeLimit()
write.csv(do.call(rbind, tables), given$completed, row.names = FALSE)
