"""All that makes an Image: regions, specialization, the memory plan, packing and linking."""
