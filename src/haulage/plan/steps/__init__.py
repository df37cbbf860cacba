"""A pipeline's steps. Each turns a Scan into a Scan, and does its work only when that is read."""
