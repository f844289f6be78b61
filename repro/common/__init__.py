"""What every part needs: errors, wording, paths and versions."""
