# The `package` target: an archive of all that install.cmake installs, under one folder.
set(CPACK_PACKAGE_FILE_NAME vtheap-${PROJECT_VERSION}-${rust_target})
if(WIN32)
  set(CPACK_GENERATOR ZIP)
else()
  set(CPACK_GENERATOR TGZ)
endif()
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
