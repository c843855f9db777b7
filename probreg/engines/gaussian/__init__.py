"""All that works from the QR reduction alone."""
