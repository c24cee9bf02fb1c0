# Rscript hmsc.R FOLDER DISTRIBUTION FACTORS WARMUP DRAWS
# Fits FOLDER/y.csv on FOLDER/x.csv with Hmsc's default priors, writes the draws on the correlation scale as raw
# doubles, and prints the CPU seconds of the sampling call.
suppressMessages(library(Hmsc))
arguments <- commandArgs(trailingOnly = TRUE)
in_folder <- function(name) file.path(arguments[1], name)
counts <- as.integer(arguments[3:5])
y <- as.matrix(read.csv(in_folder("y.csv"), header = FALSE))
x <- as.matrix(read.csv(in_folder("x.csv"), header = FALSE))
colnames(x)[1] <- "(Intercept)"

sites <- data.frame(site = factor(sprintf("%07d", seq_len(nrow(y)))))
level <- setPriors(HmscRandomLevel(units = levels(sites$site)), nfMin = counts[1], nfMax = counts[1])
model <- Hmsc(Y = y, X = x, distr = arguments[2], studyDesign = sites, ranLevels = list(site = level))
set.seed(1)
used <- system.time(
  fitted <- sampleMcmc(model, samples = counts[3], transient = counts[2], thin = 1, nChains = 1, verbose = 0)
)

beta <- file(in_folder("beta.bin"), "wb")
loadings <- file(in_folder("loadings.bin"), "wb")
for (draw in fitted$postList[[1]]) {
  spread <- sqrt(colSums(draw$Lambda[[1]]^2) + draw$sigma)
  writeBin(as.vector(sweep(draw$Beta, 2, spread, "/")), beta)
  writeBin(as.vector(sweep(draw$Lambda[[1]], 2, spread, "/")), loadings)
}
close(beta)
close(loadings)
cat("\n", as.character(packageVersion("Hmsc")), used[["user.self"]] + used[["sys.self"]], "\n")
