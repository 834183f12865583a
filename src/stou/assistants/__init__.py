"""An assistant turns a question into the reply that is judged, through one call or several."""
