"""The QR reduction, its rank, and Gaussian algebra on it."""
