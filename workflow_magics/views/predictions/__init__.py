"""The views of estimates: what-ifs and dry runs."""
