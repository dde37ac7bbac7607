# The tests of `cache` make and read NTFS volumes with ntfs-3g's tools.

TEST_PACKAGES += ntfs-3g:mkntfs
