# R mirt's estimates under ml2p's priors, which test_families.py reads from mirt_families/.
# Rscript mirt_families.R FOLDER FAMILY CENTRE, where FOLDER holds x.csv and q.csv from `known`
# in that test, and CENTRE is the mean of the slopes. mirt has no prior on the correlation.
library(mirt)
arguments <- commandArgs(TRUE)
x <- read.csv(file.path(arguments[1], "x.csv"))
q <- as.matrix(read.csv(file.path(arguments[1], "q.csv")))
model <- mirt.model(q, COV = matrix(c(FALSE, TRUE, TRUE, FALSE), 2))
type <- if (arguments[2] == "3pl") "3PL" else "graded"
values <- mirt(x, model, type, pars = "values")
prior <- function(names, ...) {
  values[values$name %in% names & values$est, c("prior.type", "prior_1", "prior_2")] <<- list(...)
}
prior(c("a1", "a2"), "norm", as.numeric(arguments[3]), 2)
prior(c("d", "d1"), "norm", 0, 5)
prior("g", "norm", -1.5, 0.5)
fit <- mirt(x, model, type, pars = values, quadpts = 41, TOL = 1e-6, verbose = FALSE,
            technical = list(NCYCLES = 5000))
stopifnot(extract.mirt(fit, "converged"))
found <- coef(fit, simplify = TRUE)
write.csv(round(cbind(found$items, correlation = found$cov[2, 1]), 4), row.names = FALSE, na = "")
