from gpufleet_server.data_dir import DataDir

existing_folder = DataDir.existing
database_in = DataDir.existing_database
