"""Fits as netCDF files, with no pickle."""

from probreg.storage.netcdf import load_fit, save_fit

__all__ = ["load_fit", "save_fit"]
