version: v2
lint:
  use:
    - STANDARD
    - COMMENTS
  except:
    - PACKAGE_DIRECTORY_MATCH # the file lives with its Go package
breaking:
  use:
    - FILE
