"""Part of a baseline JPEG image, with libjpeg-turbo's pixels exactly.

A crop needs only its own blocks transformed and coloured, which simplejpeg cannot be asked for.
Only ordinary colour files are decoded here. At anything unusual or damaged, the answer is None,
and the library decides.
"""
