import os

# Building the image's environment downloads every dependency.
collect_ignore = [] if int(os.environ.get("MASKWIRE_TEST_EFFORT", "1")) > 1 else ["test_image.py"]
