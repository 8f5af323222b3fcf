"""Lloyd's iteration, and what it leans on: assigners, stopping, repair and observers."""
