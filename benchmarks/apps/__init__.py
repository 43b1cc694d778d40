"""The jobs that dbqueue's workers run. Each module adds its own to the app in `plain`."""
