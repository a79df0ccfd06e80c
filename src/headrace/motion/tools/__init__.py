"""What training never uses: detecting, plotting and writing files."""
