"""What every service process needs: settings, logs, probes, serving and leader election."""
