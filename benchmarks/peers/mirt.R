# Rscript mirt.R FOLDER METHOD [score]. Reads x.csv and q.csv there, and writes the estimates.
suppressMessages(library(mirt))
args <- commandArgs(trailingOnly = TRUE)
setwd(args[1])
x <- read.csv("x.csv", header = FALSE, na.strings = "nan")
q <- as.matrix(read.csv("q.csv", header = FALSE))
k <- ncol(q)
save_matrix <- function(value, name) write.table(value, name, sep = ",", row.names = FALSE, col.names = FALSE)

set.seed(1)
spec <- mirt.model(q, COV = matrix(TRUE, k, k) & !diag(k))
save_matrix(system.time(fit <- mirt(x, spec, method = args[2], verbose = FALSE))[["elapsed"]], "seconds.csv")
estimates <- coef(fit, simplify = TRUE)
save_matrix(estimates$items[, 1:k], "a.csv")
save_matrix(-estimates$items[, "d"], "b.csv")
save_matrix(estimates$cov, "cov.csv")
if (length(args) > 2) {
  seconds <- system.time(scores <- fscores(fit, method = "MAP", full.scores.SE = TRUE))[["elapsed"]]
  save_matrix(seconds, "score_seconds.csv")
  save_matrix(scores[, 1:k], "theta.csv")
}
