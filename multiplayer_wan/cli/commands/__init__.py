"""Each module adds its `app` to `mpwan`, and imports heavy libraries only inside a command so that help is quick."""
