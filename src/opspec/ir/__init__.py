"""The frozen records of a resolved network, which reports and back ends read."""
