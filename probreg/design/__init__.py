"""From a formula and a table to a design matrix and its QR reduction."""
