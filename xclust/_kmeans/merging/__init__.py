"""Lowering the inertia by moves that Lloyd's iteration cannot make."""
