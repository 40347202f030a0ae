name: skysieve
build:
  cmake: zephyr
  kconfig: zephyr/Kconfig
