# Written by `cudapin image`. It only copies files, from @FOLDER@. Build it in the folder that holds both.
@BASE@
COPY @FOLDER@/cuda/ /
COPY @FOLDER@/app/ /
@SETTINGS@
