"""NVML, leases, Xids and health."""
