"""The device contract on each driver."""
