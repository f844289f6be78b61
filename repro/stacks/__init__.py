"""The environments that cases run in, and the checks of their installs."""
