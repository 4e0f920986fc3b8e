"""The part of an audit that runs beside the user's loader: in the ranks of a factory, or in a real job."""
