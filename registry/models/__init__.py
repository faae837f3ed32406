"""The models that the registry delivers to devices.

`storage` keeps their files in a folder or a bucket, and never in the database. `uploads` receives and checks a file.
`entries` has each model's row: its name, hash and vocabulary. `downloads` decides who may read a file, and which bytes.
"""
