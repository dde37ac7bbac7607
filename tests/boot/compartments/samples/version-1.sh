# Lays out a compartment of format version 1 in the current folder. Never change this file.
mkdir -p sample/stage sample/layers/%2F/work sample/layers/%2F/upper/t/old
cd sample
cat > settings <<'END'
version = 1
address = 10.77.0.9
isolation = on
cpu = 50
memory = 67108864
tasks = 20
hide = /root
service = /run
END
echo 4102444800000000000 > starts
echo 4242 stays > keeper
printf '4102444801000000000 mark\0/t/new\0' > commit
cd layers/%2F/upper/t
echo new > new
mknod gone c 0 0
attribute old trusted.overlay.opaque y
