"""One algorithm per file: arrays and bound priors in, arrays out."""
