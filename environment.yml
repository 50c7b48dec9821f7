# What scripts/conda-install needs to build tau0, and tau0 to run. None of it needs root.
name: tau0
channels: [conda-forge, nodefaults]
dependencies:
  - gxx>=11
  - sysroot_linux-64=2.28  # The glibc of Red Hat Enterprise Linux 8.
  - cmake>=3.24
  - ninja
  - pkg-config
  - cfitsio
  - cli11
  - cpp-httplib
  - eigen
  - fmt
  - hdf5=*=nompi*
  - libhwloc
  - libmatio
  - libopenblas=*=*pthreads*  # tau0 cannot pin the threads of the OpenMP build.
  - libpcap
  - libpng
  - libtiff
  - libxml2-devel  # hwloc.pc asks for it.
  - nlohmann_json
  - openmpi
  - rdma-core
  - scalapack
  - xxhash
  - zlib
