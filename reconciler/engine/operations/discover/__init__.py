"""Describe real machines as DeviceModel and Topology documents. It only reads them."""
