"""The heat problem file, with its boxes, probes and plots: for Python, cli and boinc alike."""
