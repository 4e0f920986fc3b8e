"""Workers on the actors of a Ray cluster. Only a loader that uses them imports this package."""
