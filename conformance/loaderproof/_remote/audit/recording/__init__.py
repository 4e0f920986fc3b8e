"""Write down what a loader delivers."""
