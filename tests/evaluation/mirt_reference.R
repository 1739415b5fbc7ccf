# The figures pinned in test_summary.py, from R mirt 1.46.1 with every parameter held at the truth:
#   ml2p simulate --out sim --persons 2000 --items 16 --skills 2 --seed 7
#   (save sim/responses as sim/responses.csv)
#   Rscript mirt_reference.R sim
library(mirt)
folder <- commandArgs(trailingOnly = TRUE)[1]
x <- read.csv(file.path(folder, "responses.csv"))[, -1]
truth <- read.csv(file.path(folder, "truth/items.csv"))
values <- mirt(x, 2, pars = "values")
values$value[values$name == "a1"] <- truth$a_s01
values$value[values$name == "a2"] <- truth$a_s02
values$value[values$name == "d"] <- -truth$b
values$value[values$name == "COV_21"] <- read.csv(file.path(folder, "truth/correlation.csv"))[1, 3]
values$est <- FALSE
values$est[values$name == "d"][1] <- TRUE  # M2 needs one free parameter; TOL = NaN keeps it still
spec <- mirt.model("F1 = 1-16\nF2 = 1-16\nCOV = F1*F2")
model <- mirt(x, spec, pars = values, TOL = NaN, quadpts = 61, verbose = FALSE)
scores <- fscores(model, method = "EAP", full.scores.SE = TRUE, quadpts = 61)
print(empirical_rxx(scores), digits = 5)
print(M2(model, quadpts = 61)$SRMSR, digits = 5)
print(logLik(model), digits = 9)
print(head(personfit(model, Theta = scores[, 1:2])$Zh, 4), digits = 4)
