"""Conduction through time: the run loop, explicit steps and MPI."""
