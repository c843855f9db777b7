"""Simulation studies. The tests run them briefly; `make calibrate` runs them at length."""
