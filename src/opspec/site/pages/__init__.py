"""What the pages other than an op's show, and what is kept of all between two builds."""
